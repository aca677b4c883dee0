"""Six held-out problems with many inputs and hidden low-dimensional structure.

They were written after the tuning and without sight of it, by a language model. While they were written they were
only sampled, to check that each is finite, cheap and has a coefficient of variation between 0.2 and 1.5. The
equations are standard in their fields; the coefficients are plausible values, not measurements.
"""

import numpy as np
from scipy import special, stats

from benchmarks.structured import Structured, black_box, formula
from nnmc_lib import ODE


def tidal_overtopping() -> Structured:
    """Coastal engineering: the discharge over a sea wall, in litres a second per metre, at a random state of the tide.

    The inputs are the uniform phases of 8 tidal constituents. The structure is exact: the discharge, in the form of
    van der Meer and Bruce, is a function of the water level, which is a sum of one cosine for each input.
    """
    amplitudes = np.array([0.62, 0.27, 0.21, 0.16, 0.13, 0.08, 0.07, 0.05])  # m
    crest, wave_height, gravity = 4.5, 2.5, 9.81

    def discharge(phases: np.ndarray) -> np.ndarray:
        freeboard = crest - np.cos(phases) @ amplitudes
        return 1000 * 0.047 * np.sqrt(gravity * wave_height**3) * np.exp(-((2.35 * freeboard / wave_height) ** 1.3))

    return formula(discharge, stats.uniform(np.zeros(8), 2 * np.pi))


def transit_absorption() -> Structured:
    """Pharmacology: a drug's effect, as a fraction of its maximum, four hours after a delayed-release dose.

    The dose crosses 16 transit compartments with lognormal rates into plasma, which has a lognormal volume and
    saturable elimination: 18 inputs. The structure is approximate: the rates act mostly through the mean transit
    time, and a Hill curve turns the concentration into the effect.
    """
    stages, dose, michaelis, half_effect = 16, 100.0, 2.0, 1.2  # dose in mg, concentrations in mg/L

    def rhs(t: float, u: np.ndarray, p: dict[str, np.ndarray]) -> np.ndarray:
        flux = p["transit"] * u[:-1]
        concentration = u[-1] / p["volume"]
        elimination = p["v_max"] * concentration / (michaelis + concentration)
        return np.concatenate([-flux[:1], flux[:-1] - flux[1:], np.array([flux[-1] - elimination])])

    def effect(u: np.ndarray, p: dict[str, np.ndarray]) -> np.ndarray:
        return 1 / (1 + (half_effect * p["volume"] / u[-1]) ** 3)

    initial = np.zeros(stages + 1)
    initial[0] = dose
    inputs = {
        "transit": stats.lognorm(np.full(stages, 0.35), scale=np.linspace(3.0, 6.5, stages)),  # 1/h
        "volume": stats.lognorm(0.2, scale=35.0),  # L
        "v_max": stats.lognorm(0.3, scale=20.0),  # mg/h
    }
    return black_box(ODE(rhs, initial, 4.0, inputs, output=effect), 0.025)


def algal_bloom() -> Structured:
    """Ecology: the phytoplankton in a lake after 30 days of a nutrient-phytoplankton-zooplankton model.

    The light varies as a cosine series with 36 uniform coefficients. The structure is approximate: the timing of
    the bloom follows the accumulated light, and saturating uptake and grazing bend the response.
    """
    days, terms = 30.0, 36
    frequencies = np.pi * np.arange(terms) / days
    amplitudes = 0.3 / (1 + (frequencies / 0.8) ** 2) ** 0.5

    def rhs(t: float, u: np.ndarray, p: dict[str, np.ndarray]) -> np.ndarray:
        nutrient, algae, grazers = u[0], u[1], u[2]
        light = np.exp(np.sum(amplitudes * p["weather"] * np.cos(frequencies * t)))
        uptake = 0.55 * light / (1 + light) * nutrient / (0.8 + nutrient) * algae
        grazing = 0.4 * algae**2 / (1 + algae**2) * grazers
        return np.array(
            [
                -uptake + 0.05 * algae + 0.6 * grazing + 0.05 * grazers,
                uptake - 0.05 * algae - grazing,
                0.4 * grazing - 0.05 * grazers,
            ]
        )

    inputs = {"weather": stats.uniform(np.full(terms, -1.0), 2.0)}
    return black_box(ODE(rhs, np.array([4.0, 0.02, 0.1]), days, inputs, output=lambda u, p: u[1]), 0.25)


def liner_breakthrough() -> Structured:
    """Hydrogeology: the relative concentration of a solute under a clay liner after 25 years.

    The inputs are the correlated log-conductivities of 60 layers. They act only through their harmonic mean, which
    sets the seepage velocity in the Ogata-Banks solution. So the output is exactly a function of a sum of curved
    terms, and only approximately a function of one linear combination.
    """
    layers, thickness, head, porosity, years = 60, 1.2, 1.5, 0.4, 25.0  # lengths in m
    depth = (np.arange(layers) + 0.5) * thickness / layers
    covariance = 0.7**2 * np.exp(-np.abs(depth[:, None] - depth) / 0.2)
    mean = np.log(0.016) - 0.5 * (depth / thickness - 0.5)  # conductivity in m/year, lower with depth

    def concentration(log_conductivity: np.ndarray) -> np.ndarray:
        velocity = head / (porosity * thickness * np.mean(np.exp(-log_conductivity), axis=1))
        dispersion = 0.002 + 0.03 * velocity
        width = 2 * np.sqrt(dispersion * years)
        ahead, behind = (thickness - velocity * years) / width, (thickness + velocity * years) / width
        return 0.5 * (special.erfc(ahead) + np.exp(-(ahead**2)) * special.erfcx(behind))

    return formula(concentration, stats.multivariate_normal(mean, covariance))


def ship_roll() -> Structured:
    """Naval architecture: a ship's roll energy per unit inertia after 40 seconds in an irregular beam sea.

    The wave moment has 50 frequencies from a Bretschneider spectrum, each with a normal sine and cosine coefficient:
    100 inputs. The structure is approximate: with linear damping and stiffness the energy would depend on two
    combinations, the final angle and rate, but both have cubic terms.
    """
    natural, peak, softening = 0.6, 0.7, 0.5  # frequencies in rad/s
    frequencies = np.linspace(0.35, 1.6, 50)
    spectrum = frequencies**-5 * np.exp(-1.25 * (peak / frequencies) ** 4)
    amplitudes = 0.028 * np.sqrt(spectrum / spectrum.sum())

    def rhs(t: float, u: np.ndarray, p: dict[str, np.ndarray]) -> np.ndarray:
        angle, rate = u[0], u[1]
        moment = np.sum(amplitudes * (p["cosine"] * np.cos(frequencies * t) + p["sine"] * np.sin(frequencies * t)))
        restoring = natural**2 * (angle - softening * angle**3 + 0.1 * angle**5)
        return np.array([rate, moment - 0.07 * rate - 0.8 * rate**3 - restoring])

    def energy(u: np.ndarray, p: dict[str, np.ndarray]) -> np.ndarray:
        return u[1] ** 2 / 2 + natural**2 * (u[0] ** 2 / 2 - softening * u[0] ** 4 / 4 + 0.1 * u[0] ** 6 / 6)

    inputs = {"cosine": stats.norm(np.zeros(50)), "sine": stats.norm(np.zeros(50))}
    return black_box(ODE(rhs, np.zeros(2), 40.0, inputs, output=energy), 0.25)


def electron_transfer() -> Structured:
    """Physical chemistry: the Marcus rate of electron transfer in a protein, per nanosecond.

    The inputs are the normal coordinates of 200 slow modes. The structure is exact, with three linear combinations:
    the driving force, the distance from donor to acceptor, and the twist of the bridge between them.
    """
    modes, reorganisation, thermal, hbar = 200, 0.7, 0.0257, 6.582e-7  # energies in eV, hbar in eV ns
    loadings = np.random.default_rng(0).standard_normal((modes, 3)) / np.sqrt(np.arange(5.0, modes + 5))[:, None]
    loadings *= np.array([0.14, 0.35, 0.4]) / np.linalg.norm(loadings, axis=0)  # eV, angstrom, rad

    def rate(coordinates: np.ndarray) -> np.ndarray:
        shift, stretch, twist = (coordinates @ loadings).T
        coupling = 1e-3 * np.exp(-0.55 * stretch) * np.cos(0.5 + twist)
        barrier = (reorganisation - 0.55 + shift) ** 2 / (4 * reorganisation)
        density = np.exp(-barrier / thermal) / np.sqrt(4 * np.pi * reorganisation * thermal)
        return 2 * np.pi / hbar * coupling**2 * density

    return formula(rate, stats.norm(np.zeros(modes)))


HELD_OUT: dict[str, Structured] = {
    "tidal overtopping": tidal_overtopping(),
    "transit absorption": transit_absorption(),
    "algal bloom": algal_bloom(),
    "liner breakthrough": liner_breakthrough(),
    "ship roll": ship_roll(),
    "electron transfer": electron_transfer(),
}
