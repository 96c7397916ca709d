package org.apache.spark.unsafe;

/** Compile-only: the real type comes from Spark. */
public final class Platform {
  public static int BYTE_ARRAY_OFFSET;

  public static native void copyMemory(Object from, long at, Object to, long place, long bytes);
}
