// The parts of the broker's answers that the screens use. `/api/v1/openapi.json` describes them.

export type Page<Item> = { items: Item[]; next: string | null };
export type Lines<Line> = { lines: Line[]; total: number };
export type Role = "viewer" | "operator" | "admin";
export type Caller = { who: string; role: Role; features: string[]; node: string | null; health: string; draining: boolean };

export type Amount = { messages: number; bytes: number };
export type Waiting = Amount & { oldest_seconds: number | null; unacknowledged_messages: number };
export type Second = { at: string; connections: number; messages_received: number; messages_sent: number };
export type Node = {
  name: string; version: string | null; uptime_seconds: number | null; connections: number | null; sessions: number | null;
  waiting_messages: number | null; resident_bytes: number | null; draining: boolean | null;
};
export type Bridge = {
  client_id: string; state: string; since_seconds: number; url: string;
  queued_messages: number; oldest_queued_seconds: number; last_error: string | null;
};
export type Status = {
  version: string; uptime_seconds: number; listeners: string[]; warnings: string[];
  connections: number; sessions: number; subscriptions: number; retained: Amount;
  waiting: Waiting; most_waiting: (Waiting & { name: string })[]; discarded: Record<string, number>;
  memory: { resident_bytes: number }; store: { durability: string; health: string; size_bytes: number; limit_bytes: number };
  cluster: { nodes: Node[] } | null; bridges: Bridge[];
};
export type Listener = {
  url: string; host: string | null; ca_file: string | null; directory: boolean; proxy_protocol: boolean; in_password_file: boolean;
  login: "nothing" | "password" | "certificate" | "certificate_and_password" | "key"; client_id: string | null; topic: string | null;
};

export type Happening = { at: string; age_seconds: number; kind: string; text: string; times: number };
export type Problem = Happening & { client_id: string };
export type Finding = { kind: string; text: string };
export type Session = {
  client_id: string; online: boolean; user: string | null; node: string | null; address: string; version: string | null;
  since_seconds: number; expiry_seconds: number | null; subscription_count: number; queued_messages: number; waiting: Waiting;
};
export type SessionDetail = Session & {
  subscriptions: { filter: string; qos: number; denial: string | null }[];
  will: { topic: string; delay_seconds: number } | null;
};
export type ClientStory = { session: SessionDetail | null; timeline: Happening[]; omitted: number; diagnosis: Finding[] };
export type Subscriber = { client_id: string; filter: string };
export type TopicStory = {
  recipients: (Subscriber & { qos: number; online: boolean })[]; excluded: (Subscriber & { reason: string })[];
  unlisted: number; streams: string[]; diagnosis: Finding[];
};

export type Payload = { payload?: string | null; payload_base64?: string | null; payload_bytes?: number; truncated?: boolean; properties?: Record<string, unknown> };
export type Message = Payload & { topic: string; qos: number; publisher: string; published: string; age_seconds: number };
export type Latest = { live: (Message & { messages: number; retain: boolean }) | null; retained: Message | null };
export type LatestOfTopic = Latest & { silent_nodes: string[] };
export type BranchItem = Latest & { topic: string; topics: number };
export type Branch = Page<BranchItem> & { topics: number; retained_topics: number; followed_since: string; left_out: number; silent_nodes: string[] };
export type MessageLine = Payload & {
  offset: number; received: string; topic: string; qos: number; client: string | null; in_flight?: boolean; missed?: number;
  reason?: string; detail?: string; recipient?: string; discarded?: string;
};
export type Delayed = Payload & { id: number; due: string; topic: string; client: string };
export type Published = {
  matched: boolean; duplicate: boolean; delayed_id?: number; streams: string[]; retained: "stored" | "replaced" | "removed" | null;
  recipients: { online: number; offline: number; discarded: Record<string, number> };
};

export type StreamReader = { client_id: string; filter: string; online: boolean; behind: number | null };
export type Stream = {
  name: string; configured: boolean; filters: string[]; messages: number; size_bytes: number; max_size_bytes: number | null;
  keep_seconds: number | null; oldest: string | null; newest: string | null; reader_count: number; readers: StreamReader[];
};
export type Sink = {
  name: string; stream: string; destination: string; state: string; lag_messages: number; lag_bytes: number; lag_seconds: number;
  written: number; rejected: number; missed: number; last_error: string | null; last_error_at: string | null;
};
export type Rule = {
  kind: string; name: string; filters: string[]; mode: string | null; when: string | null; topic: string | null; payload: string | null;
  matched: number; published: number; failed: number; last_failure: string | null; last_failure_at: string | null;
};
export type TrialStep = { kind: string; name: string; outcome: string; detail: string | null };
export type Trial = { messages: (Payload & { topic: string; rule: string | null; accepted: boolean; steps: TrialStep[] })[] };

export type User = {
  name: string; roles: string[]; has_password: boolean; disabled: boolean; expires: string | null; expired: boolean;
  client_id: string | null; password?: string;
};
export type DeletedUser = { sessions_kept: number; certificates_revoked: number; in_password_file: boolean };
export type FilterList = "publish" | "subscribe" | "deny" | "deny_publish" | "deny_subscribe";
export type UserRole = Record<FilterList, string[]> & { name: string; priority: number; users: number };
export type Ban = {
  address: string | null; user: string | null; client_id: string | null;
  since: string; until: string | null; reason: string | null; by: string | null;
};
export type Certificate = { kind: string; name: string; serial: string; expires: string; revoked: string | null; file: string | null };
export type Token = { name: string; role: Role; created: string; expires: string | null; expired: boolean; token?: string };

export type EventLine = { at: string; client_id: string | null; kind: string; text: string; node?: string };
export type AuditEntry = { at: string; who: string; from: string; action: string; outcome: string; error?: string | null; details: Record<string, unknown> };
