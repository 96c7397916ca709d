package org.apache.spark.ml.linalg;

/** Compile-only: the real type comes from Spark. */
public class SparseVector implements Vector {
  public SparseVector(int size, int[] indices, double[] values) {}

  public native int[] indices();

  public native double[] values();

  public native int size();

  public native double apply(int index);

  public native double[] toArray();

  public native SparseVector toSparse();

  public native Vector compressed();
}
