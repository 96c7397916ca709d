"""The jar is compiled against ``jvm/stubs``, so all that they declare must exist in Spark."""

import re
import shutil
import subprocess

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.classic

STUBS = ROOT / "jvm/stubs"
# As reflection prints a member: modifiers, type, name and parameters.
MEMBER = re.compile(r"public ((?:\w+ )*?)(\S+ )?[\w.$]+\.([\w$]+)(\([^)]*\)|(?=, |\)$))")


def members(jvm, java_class):
    """Its public members, inherited ones too, in the form by which the JVM links them."""
    found = set()
    for array in (java_class.getMethods(), java_class.getConstructors(), java_class.getFields()):
        text = jvm.scala.runtime.ScalaRunTime.stringOf(array)  # One call, however many.
        # Scala 2.13 returns this one. FlatRDD declares its overrides with both.
        text = text.replace("scala.collection.immutable.Seq ", "scala.collection.Seq ")
        matches = MEMBER.findall(text)
        assert len(matches) == len(array), text
        found |= {("static " in modifiers, *rest) for modifiers, *rest in matches}
    return found


def missing_from_spark(spark, stubs, folder):
    """Each stubbed member that the real class lacks, and how many members were compared."""
    if (javac := shutil.which("javac")) is None:
        pytest.skip("not run: there is no javac")
    sources = sorted(stubs.rglob("*.java"))
    subprocess.run([javac, "--release", "8", "-Xlint:-options", "-d", folder, *sources], check=True)
    jvm = spark._jvm
    urls = spark.sparkContext._gateway.new_array(jvm.java.net.URL, 1)
    urls[0] = jvm.java.io.File(str(folder)).toURI().toURL()
    stub_loader = jvm.java.net.URLClassLoader(urls, None)
    real_loader = jvm.org.apache.spark.SparkConf._java_lang_class.getClassLoader()
    missing, compared = [], 0
    for source in sources:
        name = ".".join(source.relative_to(stubs).with_suffix("").parts)
        stub, real = stub_loader.loadClass(name), real_loader.loadClass(name)
        assert stub.isInterface() == real.isInterface(), name
        declared = members(jvm, stub) - {(False, "", source.stem, "()")}  # javac adds that one.
        missing += [f"{name}.{member[2]}" for member in declared - members(jvm, real)]
        compared += len(declared)
    stub_loader.close()
    return sorted(missing), compared


def test_every_stubbed_member_is_in_the_real_class(spark, tmp_path):
    missing, compared = missing_from_spark(spark, STUBS, tmp_path)
    assert missing == [] and compared > 40


def test_a_wrong_name_type_or_modifier_is_found(spark, tmp_path):
    source = tmp_path / "stubs/org/apache/spark/TaskContext.java"
    source.parent.mkdir(parents=True)
    source.write_text(
        """package org.apache.spark;
        public abstract class TaskContext {
          public static int ABSENT;
          public abstract int partitionId();
          public abstract long stageId();
          public abstract int attemptNumber(int extra);
          public static native long taskAttemptId();
        }"""
    )
    missing, _ = missing_from_spark(spark, tmp_path / "stubs", tmp_path)
    names = [name.rpartition(".")[2] for name in missing]
    assert names == ["ABSENT", "attemptNumber", "stageId", "taskAttemptId"]
