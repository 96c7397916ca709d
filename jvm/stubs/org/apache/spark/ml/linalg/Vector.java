package org.apache.spark.ml.linalg;

/** Compile-only: the real type comes from Spark. */
public interface Vector {
  int size();

  double apply(int index);

  double[] toArray();

  SparseVector toSparse();

  Vector compressed();
}
