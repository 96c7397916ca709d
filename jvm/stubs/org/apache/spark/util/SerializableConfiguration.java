package org.apache.spark.util;

import org.apache.hadoop.conf.Configuration;

/** Compile-only: the real type comes from Spark. */
public class SerializableConfiguration {
  public SerializableConfiguration(Configuration value) {}

  public native Configuration value();
}
