package org.apache.spark.api.java.function;

/** Compile-only: the real type comes from Spark. */
public interface FlatMapFunction<T, R> extends java.io.Serializable {
  java.util.Iterator<R> call(T input) throws Exception;
}
