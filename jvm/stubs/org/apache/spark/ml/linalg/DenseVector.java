package org.apache.spark.ml.linalg;

/** Compile-only: the real type comes from Spark. */
public class DenseVector implements Vector {
  public DenseVector(double[] values) {}

  public native int size();

  public native double apply(int index);

  public native double[] toArray();

  public native SparseVector toSparse();

  public native Vector compressed();
}
