package scala;

/** Compile-only: the real type comes from Scala. */
public class Tuple2<A, B> {
  public Tuple2(A first, B second) {}
}
