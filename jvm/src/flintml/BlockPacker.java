package flintml;

import java.util.ArrayDeque;
import java.util.Iterator;
import java.util.Queue;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;

/**
 * Turns a partition of (features, [label], [weight]) rows into blocks that NumPy reads in place.
 * flintml/spark/packed.py describes the bytes.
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

  /**
   * @param kind "vector", "double" or "float"; the last two are arrays
   * @param scalars how many double columns follow the features
   */
  public BlockPacker configure(String kind, boolean singlePrecision, int scalars) {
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
    private final BlockBuilder dense = new BlockBuilder(false, singlePrecision, scalars, ready);
    private final BlockBuilder sparse = new BlockBuilder(true, singlePrecision, scalars, ready);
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

    private void add(InternalRow row) {
      for (int field = 0; field <= scalars; field++) {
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
      double[] values = vector.getArray(VALUES).toDoubleArray();
      if (vector.getByte(TYPE) == SPARSE) {
        sparse.startRow(row, vector.getInt(SIZE), values.length);
        sparse.putIndices(vector.getArray(INDICES).toIntArray());
        sparse.putValues(values);
      } else {
        dense.startRow(row, values.length, values.length);
        dense.putValues(values);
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
      if (floatElements) {
        dense.putValues(array.toFloatArray());
      } else {
        dense.putValues(array.toDoubleArray());
      }
    }

    /** Python words the error, since it knows the columns' names. */
    private void stopAtNull(int field, int element) {
      ready.add(BlockBuilder.nullNotice(field, element));
      finished = true;
    }
  }
}
