package flintml;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.ml.linalg.DenseVector;
import org.apache.spark.ml.linalg.Vector;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.expressions.UserDefinedFunction;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataType;

/**
 * Walks a row down every tree of a forest. flintml/spark/classic/tree_scorer.py describes the
 * array that holds the trees.
 */
public final class TreeScorer implements UDF1<Vector, double[]> {
  private static final long serialVersionUID = 1L;

  private static final int LEAF = -1;

  // Not a class of ours: in local mode the driver and the executor each load their own.
  private Broadcast<long[]> broadcast;
  private transient volatile long[] words;
  private int trees;
  private int leafValues;
  private int sums;
  private int width;
  private int stringWords;
  private String link;
  private double[] thresholds;
  private String where;

  /** Copies a piece of the trees, since Python sends bytes quickly and longs only one by one. */
  public void fill(long[] nodes, int start, byte[] piece) {
    ByteBuffer bytes = ByteBuffer.wrap(piece).order(ByteOrder.LITTLE_ENDIAN);
    bytes.asLongBuffer().get(nodes, start, piece.length / Long.BYTES);
  }

  /** If a leaf has fewer values than a row has sums, the trees take turns to add to those. */
  public void read(
      Broadcast<long[]> nodes, int trees, int leafValues, int sums, int width, int stringWords) {
    this.leafValues = leafValues;
    this.stringWords = stringWords;
    this.broadcast = nodes;
    this.trees = trees;
    this.sums = sums;
    this.width = width;
  }

  /**
   * @param link how sums become outputs, or "leaves" for the number of each tree's leaf
   * @param thresholds one for each class, or none
   * @param where what an error calls the features
   */
  public void give(String link, List<Double> thresholds, String where) {
    this.link = link;
    this.thresholds = thresholds.stream().mapToDouble(Double::doubleValue).toArray();
    this.where = where;
  }

  /** From Python, py4j would choose the overload for Scala's functions. */
  public UserDefinedFunction asUdf(DataType result) {
    return functions.udf(this, result);
  }

  @Override
  public double[] call(Vector row) {
    check(row);
    if (words == null) {
      words = broadcast.value();
    }
    long[] nodes = words;
    int[] leaves = descend(nodes, stringWords == 0 ? row : withCodes(nodes, row));
    if (link.equals("leaves")) {
      return Arrays.stream(leaves).mapToDouble(leaf -> (int) nodes[leaf + 1]).toArray();
    }
    double[] totals = new double[sums];
    int first = 0;
    for (int leaf : leaves) {
      for (int i = 0; i < leafValues; i++) {
        totals[first + i] += Double.longBitsToDouble(nodes[(int) nodes[leaf] + i]);
      }
      first = first + leafValues < sums ? first + leafValues : 0;
    }
    return finish(totals);
  }

  private void check(Vector row) {
    if (row == null) {
      throw new IllegalArgumentException(where + " holds a null. Filter out or impute those rows.");
    }
    if (row.size() != width) {
      throw new IllegalArgumentException(
          where + ": the model takes " + width + " features, but a row has " + row.size()
              + ". Prepare the rows as they were prepared for the fit.");
    }
  }

  /** The row with each string's code in place of its key, or NaN if it has none. */
  private Vector withCodes(long[] nodes, Vector row) {
    double[] values = new double[width];
    Arrays.setAll(values, row::apply);
    for (int at = nodes.length - stringWords; at < nodes.length; at += 2 + 2 * nodes[at + 1]) {
      int feature = (int) nodes[at], count = (int) nodes[at + 1];
      int found = Arrays.binarySearch(nodes, at + 2, at + 2 + count, (long) values[feature]);
      boolean known = found >= 0 && !Double.isNaN(values[feature]);
      values[feature] = known ? nodes[found + count] : Double.NaN;
    }
    return new DenseVector(values);
  }

  /**
   * The place of the row's leaf in each tree.
   *
   * <p>The trees take a step in turn, and a step's direction is a number and no branch. So the CPU
   * overlaps many steps, and guesses at none of them.
   */
  private int[] descend(long[] nodes, Vector row) {
    double[] values = row instanceof DenseVector || width <= trees ? row.toArray() : null;
    int[] places = new int[trees], walking = new int[trees];
    for (int tree = 0; tree < trees; tree++) {
      places[tree] = (int) nodes[tree];
      walking[tree] = tree;
    }
    for (int count = trees, still = 0; count > 0; count = still, still = 0) {
      for (int i = 0; i < count; i++) {
        int tree = walking[i], node = places[tree], feature = (int) (nodes[node + 1] >> 32);
        if (feature == LEAF) {
          continue;
        }
        int right = (int) nodes[node + 1] & Integer.MAX_VALUE, left = (int) nodes[node + 1] >>> 31;
        int index = Math.max(feature, -2 - feature);
        double value = values == null ? row.apply(index) : values[index];
        if (feature < 0) {
          left = inSet(nodes, (int) nodes[node], value, left);
        } else if (!Double.isNaN(value)) {
          left = value <= Double.longBitsToDouble(nodes[node]) ? 1 : 0;
        }
        places[tree] = right + ((node + 2 - right) & -left);
        walking[still++] = tree;
      }
    }
    return places;
  }

  /** 1 if a value is among a split's categories, or 0, or {@code otherwise} if it is none. */
  private static int inSet(long[] nodes, int set, double value, int otherwise) {
    int category = (int) value, word = category >> 6;
    if (category != value || category < 0 || category >= nodes[set]) {
      return otherwise;
    }
    return word < nodes[set + 1] ? (int) (nodes[set + 2 + word] >>> category) & 1 : 0;
  }

  private double[] finish(double[] totals) {
    switch (link) {
      case "sum":
        return totals;
      case "mean":
        return new double[] {totals[0] / trees};
      case "margin":
        double first = 1 / (1 + Math.exp(2 * totals[0]));
        return classify(new double[] {-totals[0], totals[0]}, new double[] {first, 1 - first});
      case "exp":
        return new double[] {Math.exp(totals[0])};
      case "sigmoid":
        return new double[] {1 / (1 + Math.exp(-totals[0]))};
      case "binary":
        double second = 1 / (1 + Math.exp(-totals[0]));
        return classify(new double[] {-totals[0], totals[0]}, new double[] {1 - second, second});
      case "softmax":
        double most = Arrays.stream(totals).max().getAsDouble();
        double[] odds = Arrays.stream(totals).map(margin -> Math.exp(margin - most)).toArray();
        return classify(totals, shares(odds));
      default:
        return classify(totals, shares(totals));
    }
  }

  private static double[] shares(double[] votes) {
    double total = 0;
    for (double vote : votes) {
      total += vote;
    }
    double[] shares = votes.clone();
    for (int i = 0; i < shares.length && total != 0; i++) {
      shares[i] /= total;
    }
    return shares;
  }

  private double[] classify(double[] raw, double[] probabilities) {
    int classes = raw.length;
    double[] outputs = new double[1 + 2 * classes];
    double best = Double.NEGATIVE_INFINITY;
    for (int i = 0; i < classes; i++) {
      double merit = thresholds.length == 0 ? raw[i] : probabilities[i] / thresholds[i];
      if (merit > best) {
        best = merit;
        outputs[0] = i;
      }
    }
    System.arraycopy(raw, 0, outputs, 1, classes);
    System.arraycopy(probabilities, 0, outputs, 1 + classes, classes);
    return outputs;
  }
}
