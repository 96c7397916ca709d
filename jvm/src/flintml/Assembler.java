package flintml;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.SparkException;
import org.apache.spark.ml.linalg.DenseVector;
import org.apache.spark.ml.linalg.SparseVector;
import org.apache.spark.ml.linalg.Vector;
import org.apache.spark.sql.Row;

/**
 * A {@code VectorAssembler}, with the one-hot encoding of some of its inputs. Errors use MLlib's
 * words, which scripts look for.
 */
public final class Assembler extends FeatureScorer {
  private static final long serialVersionUID = 1L;

  private final List<Input> inputs = new ArrayList<>();
  private boolean keepsInvalid;

  public void keepInvalid(boolean keeps) {
    keepsInvalid = keeps;
  }

  /** Adds a number or a vector, for whose null there are {@code size} NaNs. */
  public void add(int size) {
    inputs.add(new Input(size, -1, false));
  }

  /** Adds a category's index, which becomes a one-hot vector of this size. */
  public void addOneHot(int size, int categories, boolean keepsUnseen) {
    inputs.add(new Input(size, categories, keepsUnseen));
  }

  @Override
  public Vector call(Row row) throws SparkException {
    Entries entries = new Entries(inputs.size());
    int start = 0;
    for (int field = 0; field < inputs.size(); field++) {
      Input input = inputs.get(field);
      Object cell = row.get(field);
      int size = input.size;
      if (cell == null) {
        requireKeep("null");
        for (int i = 0; i < size; i++) {
          entries.add(start + i, Double.NaN);
        }
      } else if (input.categories >= 0) {
        int category = input.category((Double) cell);
        entries.add(start + category, category < size ? 1 : 0);
      } else if (cell instanceof Double) {
        if (((Double) cell).isNaN()) {
          requireKeep("NaN");
        }
        entries.add(start, (Double) cell);
      } else {
        SparseVector vector = ((Vector) cell).toSparse();
        for (int i = 0; i < vector.indices().length; i++) {
          entries.add(start + vector.indices()[i], vector.values()[i]);
        }
        size = vector.size();
      }
      start += size;
    }
    return entries.toVector(start).compressed();
  }

  private void requireKeep(String what) throws SparkException {
    if (!keepsInvalid) {
      throw new SparkException(
          "Encountered " + what + " while assembling a row with handleInvalid = \"error\". "
              + "Filter out those rows, or set handleInvalid to \"keep\" or \"skip\".");
    }
  }

  private static final class Input implements Serializable {
    private static final long serialVersionUID = 1L;

    final int size;
    final int categories; // or -1 if it is not encoded
    final boolean keepsUnseen;

    Input(int size, int categories, boolean keepsUnseen) {
      this.size = size;
      this.categories = categories;
      this.keepsUnseen = keepsUnseen;
    }

    int category(double value) throws SparkException {
      if (value >= 0 && value < categories) {
        return (int) value;
      }
      if (keepsUnseen) {
        return categories;
      }
      throw new SparkException(
          (value < 0 ? "Negative" : "Unseen") + " value: " + value
              + ". To encode such values, set the OneHotEncoder's handleInvalid to \"keep\".");
    }
  }

  /** A vector's values that are not zero. */
  private static final class Entries {
    private int[] indices;
    private double[] values;
    private int count;

    Entries(int capacity) {
      indices = new int[capacity];
      values = new double[capacity];
    }

    void add(int index, double value) {
      if (value == 0) {
        return;
      }
      if (count == indices.length) {
        indices = Arrays.copyOf(indices, 2 * count);
        values = Arrays.copyOf(values, 2 * count);
      }
      indices[count] = index;
      values[count++] = value;
    }

    Vector toVector(int size) {
      return new SparseVector(size, Arrays.copyOf(indices, count), Arrays.copyOf(values, count));
    }
  }
}
