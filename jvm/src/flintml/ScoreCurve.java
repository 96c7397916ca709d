package flintml;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Random;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.api.java.function.PairFlatMapFunction;
import org.apache.spark.sql.catalyst.InternalRow;
import scala.Tuple2;

/**
 * The steps of the sort behind an area under a curve, which flintml/spark/classic/score_curve.py
 * runs in this order.
 *
 * <p>A run is an array of points with distinct rising scores. A point is three doubles: a score,
 * its positive weight and its negative weight. An array of one double is a row's fault instead.
 */
public final class ScoreCurve {
  private static final int POINT = 3;

  /** Sorts rows of a score, label, weight and fault into runs. */
  public static FlatMapFunction<Iterator<InternalRow>, double[]> runs(int maxRows) {
    return rows ->
        new Iterator<double[]>() {
          @Override
          public boolean hasNext() {
            return rows.hasNext();
          }

          @Override
          public double[] next() {
            return readRun(rows, maxRows);
          }
        };
  }

  /** Gives a run's fault or -1, and then one score in every {@code step}. */
  public static FlatMapFunction<double[], byte[]> samples(int step) {
    return run -> {
      if (run.length == 1) {
        return encode(run);
      }
      // Each run starts elsewhere, or short ones would give only their least score.
      int first = new Random(Arrays.hashCode(run)).nextInt(step);
      double[] sample = new double[1 + (run.length / POINT - first + step - 1) / step];
      sample[0] = -1;
      for (int i = 1; i < sample.length; i++) {
        sample[i] = run[POINT * (first + (i - 1) * step)];
      }
      return encode(sample);
    };
  }

  /** Cuts a run at rising edges. The range 0 has the highest scores. */
  public static PairFlatMapFunction<double[], Integer, double[]> split(byte[] encodedEdges) {
    double[] edges = decode(encodedEdges);
    return run -> {
      List<Tuple2<Integer, double[]>> pieces = new ArrayList<>();
      for (int edge = 0, start = 0; start < run.length; edge++) {
        int end = edge < edges.length ? start : run.length;
        while (end < run.length && Double.compare(run[end], edges[edge]) < 0) {
          end += POINT;
        }
        if (end > start) {
          pieces.add(new Tuple2<>(edges.length - edge, Arrays.copyOfRange(run, start, end)));
        }
        start = end;
      }
      return pieces.iterator();
    };
  }

  /** Merges the pieces of one range into one run. */
  public static FlatMapFunction<Iterator<double[]>, double[]> merge() {
    return pieces -> {
      double[] points = new double[0];
      int length = 0;
      while (pieces.hasNext()) {
        double[] piece = pieces.next();
        if (length + piece.length > points.length) {
          points = Arrays.copyOf(points, length + Math.max(piece.length, length / 2));
        }
        System.arraycopy(piece, 0, points, length, piece.length);
        length += piece.length;
      }
      return Collections.singleton(toRun(points, length / POINT)).iterator();
    };
  }

  /** Gives a range's number of points, positive weight and negative weight. */
  public static FlatMapFunction<double[], byte[]> sizes() {
    return run -> {
      double positive = 0;
      double negative = 0;
      for (int at = run.length - POINT; at >= 0; at -= POINT) {
        positive += run[at + 1];
        negative += run[at + 2];
      }
      return encode(run.length / POINT, positive, negative);
    };
  }

  /**
   * Gives the area under a range's points, then its first and last point. They are NaN if the
   * range keeps no point.
   *
   * @param encodedStarts the sizes that come before each range, and then the totals
   * @param step the curve keeps one point in this many, and the last
   */
  public static FlatMapFunction<double[], byte[]> stretch(
      byte[] encodedStarts, long step, boolean roc) {
    double[] starts = decode(encodedStarts);
    long count = (long) starts[starts.length - 3];
    double positives = starts[starts.length - 2];
    double negatives = starts[starts.length - 1];
    return run -> {
      int own = POINT * TaskContext.getPartitionId();
      long place = (long) starts[own];
      double truePositive = starts[own + 1];
      double falsePositive = starts[own + 2];
      double[] stretch = {Double.NaN, Double.NaN, Double.NaN, Double.NaN, Double.NaN};
      for (int at = run.length - POINT; at >= 0; at -= POINT) {
        truePositive += run[at + 1];
        falsePositive += run[at + 2];
        if (++place % step == 0 || place == count) {
          double recall = ratio(truePositive, positives, 0);
          if (roc) {
            extend(stretch, ratio(falsePositive, negatives, 0), recall);
          } else {
            extend(stretch, recall, ratio(truePositive, truePositive + falsePositive, 1));
          }
        }
      }
      return encode(stretch);
    };
  }

  private static void extend(double[] stretch, double x, double y) {
    if (Double.isNaN(stretch[0])) {
      stretch[0] = 0;
      stretch[1] = x;
      stretch[2] = y;
    } else {
      stretch[0] += (x - stretch[3]) * (y + stretch[4]) / 2;
    }
    stretch[3] = x;
    stretch[4] = y;
  }

  private static double ratio(double part, double whole, double otherwise) {
    return whole > 0 ? part / whole : otherwise;
  }

  private static double[] readRun(Iterator<InternalRow> rows, int maxRows) {
    double[] points = new double[POINT * 1024];
    int count = 0;
    for (; count < maxRows && rows.hasNext(); count++) {
      InternalRow row = rows.next();
      if (!row.isNullAt(3)) {
        int fault = row.getInt(3);
        rows.forEachRemaining(rest -> {});
        return new double[] {fault};
      }
      if (POINT * count == points.length) {
        points = Arrays.copyOf(points, 2 * points.length);
      }
      points[POINT * count] = row.getDouble(0) + 0.0; // -0.0 ties with 0.0.
      points[POINT * count + (row.getDouble(1) > 0.5 ? 1 : 2)] = row.getDouble(2);
    }
    return toRun(points, count);
  }

  /** Java cannot sort doubles with a payload, so each point looks up its place afterwards. */
  private static double[] toRun(double[] points, int count) {
    double[] scores = new double[count];
    Arrays.setAll(scores, i -> points[POINT * i]);
    Arrays.sort(scores);
    int distinct = 0;
    for (double score : scores) {
      if (distinct == 0 || Double.compare(score, scores[distinct - 1]) != 0) {
        scores[distinct++] = score;
      }
    }
    double[] run = new double[POINT * distinct];
    for (int at = 0; at < POINT * count; at += POINT) {
      int place = POINT * Arrays.binarySearch(scores, 0, distinct, points[at]);
      run[place] = points[at];
      run[place + 1] += points[at + 1];
      run[place + 2] += points[at + 2];
    }
    return run;
  }

  private static Iterator<byte[]> encode(double... values) {
    ByteBuffer bytes = ByteBuffer.allocate(Double.BYTES * values.length);
    bytes.asDoubleBuffer().put(values);
    return Collections.singleton(bytes.array()).iterator();
  }

  private static double[] decode(byte[] bytes) {
    double[] values = new double[bytes.length / Double.BYTES];
    ByteBuffer.wrap(bytes).asDoubleBuffer().get(values);
    return values;
  }
}
