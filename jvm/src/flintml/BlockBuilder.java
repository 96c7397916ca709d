package flintml;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Queue;
import org.apache.spark.sql.catalyst.InternalRow;

/** Gathers rows of one width, all dense or all sparse, and hands over each block as it fills. */
final class BlockBuilder {
  private static final int DENSE = 0, SPARSE = 1, NULL_NOTICE = 2;
  private static final int HEADER_BYTES = 32;

  // A block should fit the CPU's cache, yet have enough rows to keep a matrix product busy.
  private static final int TARGET_BYTES = 1 << 20, MIN_ROWS = 256, MAX_BYTES = 16 << 20;
  private static final int MAX_ROWS = 16384;

  private final boolean sparse;
  private final int valueBytes;
  private final Queue<byte[]> out;
  private final Section[] scalars;
  private final Section values = new Section();
  private final Section indices = new Section();
  private final Section rowStarts = new Section();
  private int rows;
  private int width;
  private int stored;

  BlockBuilder(boolean sparse, boolean singlePrecision, int scalarCount, Queue<byte[]> out) {
    this.sparse = sparse;
    this.valueBytes = singlePrecision ? Float.BYTES : Double.BYTES;
    this.out = out;
    this.scalars = new Section[scalarCount];
    for (int i = 0; i < scalarCount; i++) {
      scalars[i] = new Section();
    }
  }

  static byte[] nullNotice(int field, int element) {
    return allocate(HEADER_BYTES).putInt(NULL_NOTICE).putInt(field).putInt(element).array();
  }

  /** Begins a row that stores {@code count} values, and takes its label and weight. */
  void startRow(InternalRow row, int rowWidth, int count) {
    if (rowWidth != width || isFull()) {
      flush();
    }
    width = rowWidth;
    for (int i = 0; i < scalars.length; i++) {
      scalars[i].reserve(Double.BYTES).putDouble(row.getDouble(i + 1));
    }
    if (sparse) {
      rowStarts.reserve(Integer.BYTES).putInt(stored);
    }
    stored += count;
    rows++;
  }

  void putIndices(int[] row) {
    indices.reserve(row.length * Integer.BYTES).asIntBuffer().put(row);
    indices.skip(row.length * Integer.BYTES);
  }

  void putValues(float[] row) {
    values.reserve(row.length * Float.BYTES).asFloatBuffer().put(row);
    values.skip(row.length * Float.BYTES);
  }

  void putValues(double[] row) {
    ByteBuffer buffer = values.reserve(row.length * valueBytes);
    if (valueBytes == Double.BYTES) {
      buffer.asDoubleBuffer().put(row);
      values.skip(row.length * Double.BYTES);
    } else {
      for (double value : row) {
        buffer.putFloat((float) value);
      }
    }
  }

  void flush() {
    if (rows == 0) {
      return;
    }
    if (sparse) {
      rowStarts.reserve(Integer.BYTES).putInt(stored);
    }
    int scalarBytes = scalars.length * rows * Double.BYTES;
    ByteBuffer block =
        allocate(HEADER_BYTES + scalarBytes + values.size() + indices.size() + rowStarts.size());
    block.putInt(sparse ? SPARSE : DENSE).putInt(rows).putInt(width).putInt(stored);
    block.putInt(valueBytes).putInt(scalars.length).putLong(0);
    for (Section column : scalars) {
      column.drainTo(block);
    }
    values.drainTo(block);
    indices.drainTo(block);
    rowStarts.drainTo(block);
    out.add(block.array());
    rows = 0;
    stored = 0;
  }

  private boolean isFull() {
    return rows >= MAX_ROWS || values.size() >= (rows >= MIN_ROWS ? TARGET_BYTES : MAX_BYTES);
  }

  private static ByteBuffer allocate(int bytes) {
    return ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  /** A buffer that grows, and is reused from block to block. */
  private static final class Section {
    private ByteBuffer buffer = allocate(1024);

    ByteBuffer reserve(int bytes) {
      if (buffer.remaining() < bytes) {
        ByteBuffer larger = allocate(Math.max(2 * buffer.capacity(), size() + bytes));
        buffer = larger.put(buffer.array(), 0, size());
      }
      return buffer;
    }

    void skip(int bytes) {
      ((Buffer) buffer).position(size() + bytes);
    }

    int size() {
      return buffer.position();
    }

    void drainTo(ByteBuffer block) {
      block.put(buffer.array(), 0, size());
      ((Buffer) buffer).clear();
    }
  }
}
