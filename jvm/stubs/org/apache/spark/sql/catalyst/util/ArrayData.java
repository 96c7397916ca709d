package org.apache.spark.sql.catalyst.util;

/** Compile-only: the real type comes from Spark. */
public abstract class ArrayData {
  public abstract int numElements();

  public abstract boolean isNullAt(int index);

  public abstract int[] toIntArray();

  public abstract float[] toFloatArray();

  public abstract double[] toDoubleArray();
}
