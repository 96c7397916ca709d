package org.apache.spark;

/** Compile-only: the real type comes from Spark. */
public class TaskContextImpl extends TaskContext {
  public native void markInterrupted(String reason);
}
