package org.apache.spark;

/** Compile-only: the real type comes from Spark. */
public abstract class TaskContext {
  public static native TaskContext get();

  public static native int getPartitionId();
}
