package flintml;

import java.util.Iterator;
import org.apache.spark.api.java.function.FlatMapFunction;

/**
 * Adds a last record of one byte. If making a task's input fails, Python sees that input end as if
 * it were whole, and Spark reports the error only once Python has finished.
 */
public final class Seal implements FlatMapFunction<Iterator<byte[]>, byte[]> {
  private static final long serialVersionUID = 1L;

  @Override
  public Iterator<byte[]> call(Iterator<byte[]> records) {
    return new Iterator<byte[]>() {
      private boolean sealed;

      @Override
      public boolean hasNext() {
        return !sealed;
      }

      @Override
      public byte[] next() {
        sealed = !records.hasNext();
        return sealed ? new byte[] {'.'} : records.next();
      }
    };
  }
}
