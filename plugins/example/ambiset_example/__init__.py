"""An example plugin: a loss, and a Kullback-Leibler ambiguity set."""

import ambiset
from ambiset_example.kullback_leibler import KullbackLeibler
from ambiset_example.log_cosh import LogCosh


@ambiset.hookimpl
def ambiset_components() -> list[type[ambiset.Component]]:
    return [LogCosh, KullbackLeibler]
