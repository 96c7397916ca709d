package org.apache.spark;

/** Compile-only: the real type comes from Spark. */
public class SparkException extends Exception {
  public SparkException(String message) {
    super(message);
  }
}
