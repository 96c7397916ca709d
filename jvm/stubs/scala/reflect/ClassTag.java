package scala.reflect;

/** Compile-only: the real type comes from Scala. */
public interface ClassTag<T> {}
