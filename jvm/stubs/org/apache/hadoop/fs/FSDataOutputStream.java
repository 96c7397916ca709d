package org.apache.hadoop.fs;

/** Compile-only: the real type comes from Spark. */
public abstract class FSDataOutputStream extends java.io.OutputStream {}
