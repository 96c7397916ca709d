"""Trees in words, for where there is no JVM to ask."""

import numpy as np
import pytest

from flintml.estimator.trees.text import java_text


@pytest.mark.classic
def test_numbers_are_spelled_as_in_java(spark):
    for number in (0.0, -0.0, 3.0, 0.001, 0.00099, -1e7, 9999999.5, 1.25e-300, -np.inf, np.nan):
        assert java_text(number) == spark._jvm.java.lang.Double.toString(number)
