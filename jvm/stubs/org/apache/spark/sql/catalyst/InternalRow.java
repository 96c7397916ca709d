package org.apache.spark.sql.catalyst;

import org.apache.spark.sql.catalyst.util.ArrayData;

/** Compile-only: the real type comes from Spark. */
public abstract class InternalRow {
  public abstract boolean isNullAt(int field);

  public abstract byte getByte(int field);

  public abstract int getInt(int field);

  public abstract long getLong(int field);

  public abstract byte[] getBinary(int field);

  public abstract double getDouble(int field);

  public abstract ArrayData getArray(int field);

  public abstract InternalRow getStruct(int field, int fieldCount);
}
