"""`oarlock run` puts this folder on PYTHONPATH. Importing this module replaces it with the aliases of Oarlock's."""

from oarlock._compat.importer import install

install()
