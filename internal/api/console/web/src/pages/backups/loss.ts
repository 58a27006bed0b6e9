import type {Cluster} from '../../api/inspect';
import {duration, number, plural} from '../../lib/format';
import type {Tone} from '../../ui/controls';

export interface Loss {
  amount: string;
  kind: Tone;
  /** Sentences that say more. */
  detail: string;
  /** A sentence, if the amount may be too small. */
  caveat?: string;
}

/** lossOf says what a restore would lose, for a cluster that has a backup. */
export function lossOf({restore_point: point, members = []}: Cluster): Loss {
  const atRisk = number(point?.at_risk_revisions);
  const silent = members.filter(member => !member.facts).length;
  const caveat = silent > 0 ? `${plural(silent, 'member')} did not answer, and may have more.` : undefined;
  if (atRisk)
    return {amount: plural(atRisk, 'revision'), kind: 'warn', detail: `Written in ${duration(point?.at_risk_seconds)}.`, caveat};
  if (caveat) return {amount: 'Nothing known', kind: 'warn', detail: '', caveat};
  return {amount: 'Nothing', kind: 'good', detail: 'Every revision is backed up.'};
}
