package flintml;

import java.util.ArrayDeque;
import java.util.Iterator;
import java.util.Queue;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;

/**
 * Turns a partition of (features, scalars..., [id]) rows into blocks that NumPy reads in place.
 * flintml/spark/data/block_format.py describes the bytes.
 */
public final class BlockPacker implements FlatMapFunction<Iterator<InternalRow>, byte[]> {
  private static final long serialVersionUID = 1L;

  // The fields of a Vector's struct, and the type code of a sparse one.
  private static final int TYPE = 0, SIZE = 1, INDICES = 2, VALUES = 3, FIELDS = 4;
  private static final byte SPARSE = 0;

  private boolean vectors;
  private boolean floatElements;
  private boolean singlePrecision;
  private int scalars;
  private String ids;
  private boolean recycle;

  /**
   * @param kind "vector", "double" or "float"; the last two are arrays
   * @param scalars how many double columns follow the features
   * @param ids the type of a last column of ids: "long", "binary", or null for none
   * @param recycle whether each block is sent on before the next is asked for, so that its array
   *     can be filled again while it is still in the CPU's cache
   */
  public BlockPacker configure(
      String kind, boolean singlePrecision, int scalars, String ids, boolean recycle) {
    this.ids = ids;
    this.recycle = recycle;
    this.vectors = kind.equals("vector");
    this.floatElements = kind.equals("float");
    this.singlePrecision = singlePrecision;
    this.scalars = scalars;
    return this;
  }

  @Override
  public Iterator<byte[]> call(Iterator<InternalRow> rows) {
    return new Blocks(rows);
  }

  private final class Blocks implements Iterator<byte[]> {
    private final Iterator<InternalRow> rows;
    private final Queue<byte[]> ready = new ArrayDeque<>();
    private final BlockBuilder dense = builder(false);
    private final BlockBuilder sparse = builder(true);
    private boolean finished;

    Blocks(Iterator<InternalRow> rows) {
      this.rows = rows;
    }

    @Override
    public boolean hasNext() {
      while (ready.isEmpty() && !finished) {
        if (rows.hasNext()) {
          add(rows.next());
        } else {
          dense.flush();
          sparse.flush();
          finished = true;
        }
      }
      return !ready.isEmpty();
    }

    @Override
    public byte[] next() {
      hasNext();
      return ready.remove();
    }

    private BlockBuilder builder(boolean forSparse) {
      return new BlockBuilder(forSparse, singlePrecision, scalars, ids, recycle, ready);
    }

    private void add(InternalRow row) {
      for (int field = 0; field <= scalars + (ids == null ? 0 : 1); field++) {
        if (row.isNullAt(field)) {
          stopAtNull(field, -1);
          return;
        }
      }
      if (vectors) {
        addVector(row, row.getStruct(0, FIELDS));
      } else {
        addArray(row, row.getArray(0));
      }
    }

    private void addVector(InternalRow row, InternalRow vector) {
      ArrayData values = vector.getArray(VALUES);
      int stored = values.numElements();
      if (vector.getByte(TYPE) == SPARSE) {
        sparse.startRow(row, vector.getInt(SIZE), stored);
        sparse.putIndices(vector.getArray(INDICES));
        sparse.putValues(values, false);
      } else {
        dense.startRow(row, stored, stored);
        dense.putValues(values, false);
      }
    }

    private void addArray(InternalRow row, ArrayData array) {
      int width = array.numElements();
      for (int index = 0; index < width; index++) {
        if (array.isNullAt(index)) {
          stopAtNull(0, index);
          return;
        }
      }
      dense.startRow(row, width, width);
      dense.putValues(array, floatElements);
    }

    /** Python words the error, since it knows the columns' names. */
    private void stopAtNull(int field, int element) {
      ready.add(BlockBuilder.nullNotice(field, element));
      finished = true;
    }
  }
}
