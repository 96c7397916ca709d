package org.apache.spark.sql;

/** Compile-only: the real type comes from Spark. */
public interface Row {
  Object get(int field);

  <T> java.util.List<T> getList(int field);
}
