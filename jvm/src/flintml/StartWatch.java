package flintml;

import java.lang.reflect.Field;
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
      inner(task).markInterrupted("its worker did not start within spark.flintml.timeout");
    }
  }

  /** A barrier task's context only wraps the one that can be interrupted. */
  private static TaskContextImpl inner(TaskContext context) {
    if (context instanceof TaskContextImpl) {
      return (TaskContextImpl) context;
    }
    try {
      Field wrapped = context.getClass().getDeclaredField("taskContext");
      wrapped.setAccessible(true);
      return inner((TaskContext) wrapped.get(context));
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException("flintml cannot end a task whose worker is frozen", error);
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
