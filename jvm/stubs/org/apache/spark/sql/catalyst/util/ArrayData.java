package org.apache.spark.sql.catalyst.util;

/** Compile-only: the real type comes from Spark. */
public abstract class ArrayData {
  public abstract int numElements();

  public abstract boolean isNullAt(int index);

  public abstract int getInt(int index);

  public abstract byte[] getBinary(int index);

  public abstract float getFloat(int index);

  public abstract double getDouble(int index);
}
