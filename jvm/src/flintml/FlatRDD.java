package flintml;

import java.util.List;
import org.apache.spark.Partition;
import org.apache.spark.TaskContext;
import org.apache.spark.rdd.RDD;
import scala.collection.Iterator;
import scala.collection.immutable.Seq;

/**
 * An RDD and its narrow ancestors, shown to the scheduler as one step.
 *
 * <p>A barrier stage refuses an ancestor with another partition count, as after a coalesce or a
 * union. Behind this RDD it sees none, so the rows stream through and need no stored copy.
 *
 * <p>Each method that returns a Seq is compiled under two signatures, for Scala 2.12 and 2.13.
 */
public final class FlatRDD<T> extends RDD<T> {
  private static final long serialVersionUID = 1L;

  private final RDD<T> inner;
  private final transient Seq<Object> shuffles;
  private final transient List<Seq<String>> locations;

  /**
   * @param shuffles the dependencies by which other stages feed {@code inner}
   * @param locations for each partition, the places that hold its input
   */
  public FlatRDD(RDD<T> inner, Seq<Object> shuffles, List<Seq<String>> locations) {
    super(inner, inner.elementClassTag());
    this.inner = inner;
    this.shuffles = shuffles;
    this.locations = locations;
  }

  @Override
  public Iterator<T> compute(Partition partition, TaskContext context) {
    return inner.iterator(partition, context);
  }

  @Override
  public Partition[] getPartitions() {
    return inner.partitions();
  }

  @Override
  public Seq<Object> getDependencies() {
    return shuffles;
  }

  @Override
  public Seq<String> getPreferredLocations(Partition partition) {
    return locations.get(partition.index());
  }
}
