// The reply of quoin/status: see inspect.proto. IDs are in hex, and times in Unix seconds.

import type {Int64} from '../lib/format';

export interface Cluster {
  healthy?: boolean;
  leader?: string;
  answered_by?: string;
  time: Int64;
  level?: number;
  auth_enabled?: boolean;
  failures_tolerated?: number;
  agree?: boolean;
  compared_index?: Int64;
  last_backup?: Int64;
  members?: Member[];
  findings?: Finding[];
  migration?: {etcd_version?: string; compared_revision?: Int64; compared_time?: Int64};
  restore_point?: RestorePoint;
  starting?: string;
}

export interface RestorePoint {
  revision?: Int64;
  time?: Int64;
  full_time?: Int64;
  at_risk_revisions?: Int64;
  at_risk_seconds?: Int64;
  error?: string;
}

export interface Member {
  id: string;
  name?: string;
  role?: string;
  client_urls?: string[];
  error?: string;
  lag?: Int64;
  facts?: Facts;
  etcd_version?: string;
  comparison?: {revision?: Int64; time?: Int64; equal?: boolean};
  running?: boolean;
}

export interface Facts {
  version?: string;
  max_level?: number;
  fenced?: string;
  halted?: string;
  short?: string;
  starting?: boolean;
  revision?: Int64;
  compacted?: Int64;
  keys?: Int64;
  size_bytes?: Int64;
  quota_bytes?: Int64;
  disk_bytes?: Int64;
  links?: {member: string; connected?: boolean; fault?: string; error?: string}[];
}

export interface Finding {
  code: string;
  severity?: 'ADVICE' | 'WARNING' | 'CRITICAL';
  member?: string;
  summary: string;
  cause?: string;
  remedy?: string;
}
