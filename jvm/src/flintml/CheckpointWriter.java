package flintml;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.util.SerializableConfiguration;

/**
 * Takes checkpoints out of a rank's output as they come, and writes them with Spark's own file
 * systems and credentials. A checkpoint is "C", a file name, a newline and the file's bytes.
 */
public final class CheckpointWriter implements FlatMapFunction<Iterator<byte[]>, byte[]> {
  private static final long serialVersionUID = 1L;

  private static final byte CHECKPOINT = 'C', PADDING = 'P';
  // The rank cannot see how long a write takes, so those that come too soon are dropped here.
  private static final int WORK_PER_WRITE = 100;

  private String folder;
  private SerializableConfiguration settings;
  private long patienceMilliseconds;
  private transient Path previous;

  /** @param seconds after which a write is given up, and no other is tried */
  public CheckpointWriter configure(String folder, Configuration settings, double seconds) {
    this.patienceMilliseconds = (long) Math.ceil(1000 * seconds);
    this.folder = folder;
    this.settings = new SerializableConfiguration(settings);
    return this;
  }

  @Override
  public Iterator<byte[]> call(Iterator<byte[]> records) throws InterruptedException {
    List<byte[]> results = new ArrayList<>();
    long due = System.nanoTime(), cost = Long.MAX_VALUE;
    boolean blocked = false;
    while (records.hasNext()) {
      byte[] record = records.next();
      long started = System.nanoTime();
      if (record[0] == CHECKPOINT && started - due >= 0 && !blocked) {
        Thread writer = new Thread(() -> write(record), "flintml-checkpoints");
        writer.setDaemon(true);
        writer.start();
        writer.join(patienceMilliseconds);
        if (blocked = writer.isAlive()) {
          System.err.println("flintml: the fit goes on without " + folder + ", which is stuck");
        }
        cost = Math.min(cost, System.nanoTime() - started);
        due = System.nanoTime() + WORK_PER_WRITE * cost;
      } else if (record[0] != CHECKPOINT && record[0] != PADDING) {
        results.add(record);
      }
    }
    return results.iterator();
  }

  private void write(byte[] record) {
    int newline = 1;
    while (record[newline] != '\n') {
      newline++;
    }
    Path file = new Path(folder, new String(record, 1, newline - 1, StandardCharsets.US_ASCII));
    try {
      FileSystem fs = file.getFileSystem(settings.value());
      try (OutputStream out = fs.create(file)) {
        out.write(record, newline + 1, record.length - newline - 1);
      }
      if (previous != null) {
        fs.delete(previous, false);
      }
      previous = file;
    } catch (IOException | RuntimeException error) {
      System.err.println("flintml: the fit goes on without the checkpoint " + file + ": " + error);
    }
  }
}
