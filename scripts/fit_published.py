"""Fits Gregg's two PTI boots from the tables in data/, and saves the models beside them."""

from syscost.api.comparing import against
from syscost.model.additive import save_model
from syscost.model.fitting import fit_model
from syscost.model.published import BASELINE, BOOTS, model_file, with_published_facts
from syscost.readers.published import PREFIX

for name in BOOTS.values():
    fitted = fit_model([against(PREFIX + BASELINE, PREFIX + name)])
    save_model(with_published_facts(fitted, name), model_file(name))
    print(f"{model_file(name).name}: direct is {fitted.terms['direct'].estimate} ns")
