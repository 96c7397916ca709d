package org.apache.spark.api.java.function;

/** Compile-only: the real type comes from Spark. */
public interface FlatMapFunction2<T1, T2, R> extends java.io.Serializable {
  java.util.Iterator<R> call(T1 first, T2 second) throws Exception;
}
