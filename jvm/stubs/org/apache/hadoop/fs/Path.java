package org.apache.hadoop.fs;

import org.apache.hadoop.conf.Configuration;

/** Compile-only: the real type comes from Spark. */
public class Path {
  public Path(String parent, String child) {}

  public native FileSystem getFileSystem(Configuration settings) throws java.io.IOException;
}
