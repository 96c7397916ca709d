package org.apache.spark.sql.catalyst.expressions;

import org.apache.spark.sql.catalyst.util.ArrayData;

/** Compile-only: the real type comes from Spark. */
public abstract class UnsafeArrayData extends ArrayData {
  public static native int calculateHeaderPortionInBytes(int elements);

  public abstract Object getBaseObject();

  public abstract long getBaseOffset();
}
