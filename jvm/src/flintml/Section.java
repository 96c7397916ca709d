package flintml;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.unsafe.Platform;

/** A buffer that grows, and is reused from block to block. */
final class Section {
  private ByteBuffer buffer = allocate(1024);

  static ByteBuffer allocate(int bytes) {
    return ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  ByteBuffer reserve(int bytes) {
    if (buffer.remaining() < bytes) {
      ByteBuffer larger = allocate(Math.max(2 * buffer.capacity(), size() + bytes));
      buffer = larger.put(buffer.array(), 0, size());
    }
    return buffer;
  }

  /** Appends an array's bytes in one copy, if they already lie as Python wants them. */
  boolean copyRaw(ArrayData array, int elementBytes) {
    if (!(array instanceof UnsafeArrayData) || ByteOrder.nativeOrder() != buffer.order()) {
      return false;
    }
    UnsafeArrayData raw = (UnsafeArrayData) array;
    int count = raw.numElements(), bytes = Math.multiplyExact(count, elementBytes);
    long start = raw.getBaseOffset() + UnsafeArrayData.calculateHeaderPortionInBytes(count);
    byte[] target = reserve(bytes).array();
    long place = (long) Platform.BYTE_ARRAY_OFFSET + size();
    Platform.copyMemory(raw.getBaseObject(), start, target, place, bytes);
    ((Buffer) buffer).position(size() + bytes);
    return true;
  }

  void putInts(ArrayData array) {
    if (!copyRaw(array, Integer.BYTES)) {
      for (int i = 0; i < array.numElements(); i++) {
        reserve(Integer.BYTES).putInt(array.getInt(i));
      }
    }
  }

  int size() {
    return buffer.position();
  }

  void drainTo(ByteBuffer block) {
    block.put(buffer.array(), 0, size());
    ((Buffer) buffer).clear();
  }
}
