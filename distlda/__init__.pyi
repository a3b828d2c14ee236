# The public names. `lazy_loader` reads this file too, and imports each on first use.
from .commands.annotate import annotate as annotate
from .commands.compare import compare as compare
from .commands.demo import demo as demo
from .commands.duplicates import duplicates as duplicates
from .commands.evaluate import evaluate as evaluate
from .commands.export import export as export
from .commands.info import info as info
from .commands.ingest import ingest as ingest
from .commands.prune import prune as prune
from .commands.review import review as review
from .commands.rollback import rollback as rollback
from .commands.run import run as run
from .commands.search import search as search
from .commands.train import train as train
from .commands.tune import tune as tune
from .errors import DistldaError as DistldaError
from .estimators.codebook import Codebook as Codebook
from .estimators.methods import GMLDA as GMLDA
from .estimators.methods import GMPLSA as GMPLSA
from .estimators.methods import LDA as LDA
from .estimators.methods import PLSA as PLSA
from .estimators.methods import Auto as Auto
from .estimators.methods import CorrLDA as CorrLDA
from .estimators.methods import CsGMLDA as CsGMLDA
from .estimators.methods import CssLDA as CssLDA
from .estimators.methods import Ridge as Ridge
from .estimators.methods import TagProp as TagProp
from .estimators.methods import TrMMLDA as TrMMLDA
from .estimators.methods import TwoPassKNN as TwoPassKNN
from .models.image_tagger import load as load
from .storage.dataset import open_store as open_store

__version__: str
