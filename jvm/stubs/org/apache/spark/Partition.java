package org.apache.spark;

/** Compile-only: the real type comes from Spark. */
public interface Partition {
  int index();
}
