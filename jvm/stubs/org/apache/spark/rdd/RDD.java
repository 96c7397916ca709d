package org.apache.spark.rdd;

import org.apache.spark.Partition;
import org.apache.spark.TaskContext;
import scala.collection.Iterator;
import scala.collection.Seq;
import scala.reflect.ClassTag;

/** Compile-only: the real type comes from Spark. */
public abstract class RDD<T> implements java.io.Serializable {
  public RDD(RDD<?> parent, ClassTag<T> tag) {}

  public abstract Iterator<T> compute(Partition partition, TaskContext context);

  public abstract Partition[] getPartitions();

  public abstract Seq<Object> getDependencies();

  public abstract Seq<String> getPreferredLocations(Partition partition);

  public final native Partition[] partitions();

  public final native Iterator<T> iterator(Partition partition, TaskContext context);

  public native ClassTag<T> elementClassTag();
}
