from . import diagnostics as diagnostics
from . import figures as figures
from . import samples as samples
from .analysis.change import change as change
from .analysis.objects import Objects as Objects
from .api import fit as fit
from .api import segment as segment
from .errors import InputError as InputError
from .estimator import ProjectionClustering as ProjectionClustering
from .gui.layers.result_layers import show as show
from .io.open import open_image as open_image
from .pipeline.mosaic import mosaic as mosaic
from .progress import watch as watch
from .raster.image import Image as Image
from .raster.masks import Mask as Mask
from .results.batch import batch_table as batch_table
from .results.model import Model as Model
from .results.model import load_model as load_model
from .results.segmentation_result import Result as Result

__version__: str
