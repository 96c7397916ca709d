package flintml;

import org.apache.spark.SparkException;
import org.apache.spark.ml.linalg.DenseVector;
import org.apache.spark.ml.linalg.SparseVector;
import org.apache.spark.ml.linalg.Vector;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.expressions.UserDefinedFunction;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataType;

/**
 * Computes the vector that several of MLlib's feature stages give, from the first one's input.
 * It has the same bits and the same storage as theirs.
 */
public abstract class FeatureScorer implements UDF1<Row, Vector> {
  private static final long serialVersionUID = 1L;

  /** Returns a new vector, which the caller may change. */
  @Override
  public abstract Vector call(Row inputs) throws SparkException;

  /** From Python, py4j would choose the overload for Scala's functions. */
  public UserDefinedFunction asUdf(DataType result) {
    return functions.udf(this, result);
  }

  /** Adds an {@code IDFModel}. */
  public FeatureScorer multiplied(Vector factors) {
    return new Scaled(this, null, factors.toArray());
  }

  /** Adds a {@code StandardScalerModel}. */
  public FeatureScorer standardized(Vector mean, Vector std, boolean withMean, boolean withStd) {
    double[] factors = std.toArray().clone();
    for (int i = 0; i < factors.length; i++) {
      factors[i] = !withStd ? 1 : factors[i] == 0 ? 0 : 1 / factors[i];
    }
    return new Scaled(this, withMean ? mean.toArray() : null, factors);
  }

  private static final class Scaled extends FeatureScorer {
    private static final long serialVersionUID = 1L;

    private final FeatureScorer source;
    private final double[] shifts; // or null, and then a sparse vector stays sparse
    private final double[] factors;

    Scaled(FeatureScorer source, double[] shifts, double[] factors) {
      this.source = source;
      this.shifts = shifts;
      this.factors = factors;
    }

    @Override
    public Vector call(Row inputs) throws SparkException {
      Vector vector = source.call(inputs);
      if (shifts == null && vector instanceof SparseVector) {
        int[] indices = ((SparseVector) vector).indices();
        double[] values = ((SparseVector) vector).values();
        for (int i = 0; i < values.length; i++) {
          values[i] *= factors[indices[i]];
        }
        return vector;
      }
      double[] values = vector.toArray();
      for (int i = 0; i < values.length; i++) {
        values[i] = (shifts == null ? values[i] : values[i] - shifts[i]) * factors[i];
      }
      return new DenseVector(values);
    }
  }
}
