package org.apache.spark.api.java.function;

import scala.Tuple2;

/** Compile-only: the real type comes from Spark. */
public interface PairFlatMapFunction<T, K, V> extends java.io.Serializable {
  java.util.Iterator<Tuple2<K, V>> call(T input) throws Exception;
}
