"""Tiny tokenizers, models and data, made on the spot so that the tests need no download."""

# ruff: noqa: F403
from tiny.configs import *
from tiny.probes import *
from tiny.records import *
from tiny.zoo import *
