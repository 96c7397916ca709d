package org.apache.hadoop.conf;

/** Compile-only: the real type comes from Spark. */
public class Configuration {}
