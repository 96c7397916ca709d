package org.apache.hadoop.fs;

import java.io.IOException;

/** Compile-only: the real type comes from Spark. */
public abstract class FileSystem {
  public abstract FSDataOutputStream create(Path file) throws IOException;

  public abstract boolean delete(Path file, boolean recursive) throws IOException;
}
