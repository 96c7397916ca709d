package scala.collection.immutable;

/** Compile-only: the real type comes from Scala. */
public interface Seq<T> extends scala.collection.Seq<T> {}
