"""The built-in methods. They use only what a researcher's own file can: `from zsgzoo import ...`."""

from . import transforms
from .adaptation.pad import PAD
from .adaptation.recurrent import Recurrent
from .adaptation.rl2 import RL2
from .augmentation.drac import DrAC
from .augmentation.drq import DrQ
from .augmentation.mixreg import MixReg
from .augmentation.mixstyle import MixStyle
from .augmentation.rad import RAD
from .augmentation.rand_conv import RandConv
from .augmentation.rand_fm import RandFM
from .augmentation.soda import SODA
from .augmentation.svea import SVEA
from .augmentation.ucb_drac import UCBDrAC
from .decoupling.daac import DAAC
from .decoupling.idaac import IDAAC
from .decoupling.ppg import PPG
from .distillation.exda import ExDA
from .distillation.inda import InDA
from .distillation.secant import SECANT
from .exploration.bootstrapped import Bootstrapped
from .exploration.count_bonus import CountBonus
from .exploration.noisy_net import NoisyNet
from .exploration.rnd import RND
from .exploration.smirl import SMiRL
from .exploration.sunrise import SUNRISE
from .invariance.curl import CURL
from .invariance.darl import DARL
from .invariance.dbc import DBC
from .invariance.dribo import DRIBO
from .invariance.mico import MICo
from .invariance.misa import MISA
from .invariance.pse import PSE
from .own_step import OwnStep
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
from .targets.averaged_dqn import AveragedDQN
from .targets.discount_reg import DiscountReg
from .targets.munchausen import Munchausen

__all__ = [
    "CURL",
    "DAAC",
    "DARL",
    "DBC",
    "DRIBO",
    "IBAC",
    "IBACSNI",
    "IDAAC",
    "L1",
    "L2",
    "MISA",
    "PAD",
    "PLR",
    "PPG",
    "PSE",
    "RAD",
    "RL2",
    "RND",
    "SECANT",
    "SNI",
    "SODA",
    "SUNRISE",
    "SVEA",
    "AveragedDQN",
    "BatchNorm",
    "Bootstrapped",
    "CountBonus",
    "DiscountReg",
    "DrAC",
    "DrQ",
    "Dropout",
    "EPOpt",
    "EarlyStopping",
    "ExDA",
    "IBAnnealing",
    "Impoola",
    "InDA",
    "MICo",
    "MixReg",
    "MixStyle",
    "Munchausen",
    "NoisyNet",
    "OwnStep",
    "RandConv",
    "RandFM",
    "Recurrent",
    "SMiRL",
    "UCBDrAC",
    "transforms",
]
