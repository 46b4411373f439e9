"""The built-in methods. They use only what a researcher's own file can: `from zsgzoo import ...`."""

from . import transforms
from .adaptation.recurrent import Recurrent
from .adaptation.rl2 import RL2
from .augmentation.drac import DrAC
from .augmentation.mixreg import MixReg
from .augmentation.mixstyle import MixStyle
from .augmentation.rad import RAD
from .augmentation.rand_conv import RandConv
from .augmentation.rand_fm import RandFM
from .augmentation.ucb_drac import UCBDrAC
from .decoupling.daac import DAAC
from .decoupling.idaac import IDAAC
from .decoupling.ppg import PPG
from .invariance.curl import CURL
from .invariance.dbc import DBC
from .invariance.mico import MICo
from .invariance.pse import PSE
from .regularisation.batch_norm import BatchNorm
from .regularisation.dropout import Dropout
from .regularisation.early_stopping import EarlyStopping
from .regularisation.ib_annealing import IBAnnealing
from .regularisation.ibac import IBAC
from .regularisation.ibac_sni import IBACSNI
from .regularisation.impoola import Impoola
from .regularisation.l1 import L1
from .regularisation.l2 import L2
from .regularisation.sni import SNI
from .robustness.epopt import EPOpt
from .sampling.plr import PLR

__all__ = [
    "CURL",
    "DAAC",
    "DBC",
    "IBAC",
    "IBACSNI",
    "IDAAC",
    "L1",
    "L2",
    "PLR",
    "PPG",
    "PSE",
    "RAD",
    "RL2",
    "SNI",
    "BatchNorm",
    "DrAC",
    "Dropout",
    "EPOpt",
    "EarlyStopping",
    "IBAnnealing",
    "Impoola",
    "MICo",
    "MixReg",
    "MixStyle",
    "RandConv",
    "RandFM",
    "Recurrent",
    "UCBDrAC",
    "transforms",
]
