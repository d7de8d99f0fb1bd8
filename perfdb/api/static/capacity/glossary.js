// The words of a capacity answer, for those who have not read the manual.

import { definitions, fold } from "../lib/parts.js";

export const glossary = (catalog) => fold("What these words mean", definitions(catalog.capacity.terms));
