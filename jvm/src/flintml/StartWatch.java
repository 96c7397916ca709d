package flintml;

import java.util.Iterator;
import java.util.Timer;
import java.util.TimerTask;
import org.apache.spark.TaskContext;
import org.apache.spark.TaskContextImpl;
import org.apache.spark.api.java.function.FlatMapFunction;

/**
 * Kills a task whose Python worker does not start. It is for ranks that no driver watches.
 *
 * <p>A worker's first two records say that it has started. From Spark 4 on, the thread that reads
 * them also makes the worker's input, and that time does not count.
 */
public final class StartWatch extends TimerTask {
  private static final ThreadLocal<StartWatch> CURRENT = new ThreadLocal<>();
  private static final long TICK_MILLISECONDS = 250;

  private final TaskContext task = TaskContext.get();
  private volatile boolean makingInput;
  private long ticksLeft;

  /** The step before the worker. */
  public FlatMapFunction<Iterator<byte[]>, byte[]> input() {
    return Input::new;
  }

  /** The step after the worker. */
  public FlatMapFunction<Iterator<byte[]>, byte[]> output(double seconds) {
    return records -> {
      StartWatch watch = new StartWatch();
      watch.ticksLeft = (long) (1000 * seconds / TICK_MILLISECONDS);
      Timer timer = new Timer("flintml-start-watch", true);
      timer.schedule(watch, TICK_MILLISECONDS, TICK_MILLISECONDS);
      CURRENT.set(watch);
      try {
        records.next();
      } finally {
        CURRENT.remove();
        timer.cancel();
      }
      records.next();
      return records;
    };
  }

  @Override
  public void run() {
    if (!makingInput && ticksLeft-- == 0) {
      ((TaskContextImpl) task).markInterrupted("its worker did not start in spark.flintml.timeout");
    }
  }

  private static final class Input implements Iterator<byte[]> {
    private final Iterator<byte[]> records;

    Input(Iterator<byte[]> records) {
      this.records = records;
    }

    @Override
    public boolean hasNext() {
      StartWatch watch = CURRENT.get();
      if (watch == null) {
        return records.hasNext();
      }
      watch.makingInput = true;
      boolean more = records.hasNext();
      watch.makingInput = false;
      return more;
    }

    @Override
    public byte[] next() {
      return records.next();
    }
  }
}
