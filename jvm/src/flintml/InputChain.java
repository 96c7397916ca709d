package flintml;

import java.util.Iterator;
import org.apache.spark.api.java.function.FlatMapFunction2;

/** One input's records, an empty record, and then another input's. */
public final class InputChain
    implements FlatMapFunction2<Iterator<byte[]>, Iterator<byte[]>, byte[]> {
  private static final long serialVersionUID = 1L;

  @Override
  public Iterator<byte[]> call(Iterator<byte[]> first, Iterator<byte[]> second) {
    return new Iterator<byte[]>() {
      private boolean parted;

      @Override
      public boolean hasNext() {
        return !parted || second.hasNext();
      }

      @Override
      public byte[] next() {
        if (parted) {
          return second.next();
        }
        parted = !first.hasNext();
        return parted ? new byte[0] : first.next();
      }
    };
  }
}
