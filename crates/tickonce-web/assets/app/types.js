// The shapes of /api/v1, and of a page. Only the type checker reads this file.

/**
 * @typedef {"pending" | "running" | "stuck" | "succeeded" | "failed" | "timed_out" | "interrupted" | "cancelled"
 *   | "lost" | "skipped"} RunState
 * @typedef {"failed" | "timed_out" | "lost" | "stuck" | "missed" | "overlapped" | "unattended" | "hung"
 *   | "interrupted" | "late" | "lock_busy" | "no_parent" | "invalid_edit" | "clock"} TroubleKind
 * @typedef {"stalled" | "cannot_write" | "died" | "not_reloaded" | "lost_writes" | "declared_differently"} NodeTroubleKind
 * @typedef {"viewer" | "operator" | "admin" | "worker"} Role
 * @typedef {"command" | "http" | "xxl_job" | "handler" | "code"} Work
 * @typedef {Record<string, unknown>} Keys One job, in the jobs file's keys.
 * @typedef {{ field: string | null, message: string, why?: Why | null }} Finding
 * @typedef {{ by: string | null, at: string, reason: string | null }} Note
 * @typedef {Note & { until: string | null }} Maintenance
 * @typedef {Note & { until: string }} Silence
 * @typedef {Note & { node: string }} Drain
 * @typedef {Note & { lock: string, holders: string[] }} Release
 * @typedef {{ job: string, due: string, late: boolean }} Firing
 * @typedef {{ key: string, from: unknown, to: unknown }} Change
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} job
 * @property {string | null} task
 * @property {string | null} session
 * @property {string} queued
 * @property {string} due
 * @property {number} attempt
 * @property {RunState} state
 * @property {string | null} reason
 * @property {Why | null} why
 * @property {string | null} node
 * @property {string | null} token
 * @property {string | null} started
 * @property {string | null} finished
 * @property {number} firings
 * @property {string | null} last_due
 * @property {number} shard
 * @property {number} shards
 * @property {Why} fired_by
 * @property {number | null} exit_status
 * @property {Note | null} cancel_note
 */

/**
 * @typedef {import("../text/zh-server.js").Why} Why
 * @typedef {{ kind: TroubleKind, since: string, count: number, ended: string | null, cause: string, run: Run | null,
 *   why: Why, undone: Run[] }} Trouble
 * @typedef {{ node: string, kind: NodeTroubleKind, since: string, ended: string | null, cause: string,
 *   why: Why }} NodeTrouble
 * @typedef {Trouble & { handler: string, silence: Silence | null }} TaskTrouble
 * @typedef {"scheduled" | "pending" | "running" | "failed"} TaskState
 * @typedef {{ name: string, nodes: number } & Record<TaskState, number>} Handler
 * @typedef {{ handler: string, key: string, state: TaskState, payload: unknown, due: string, next: string | null,
 *   attempt: number, reason: string | null, run: Run | null }} Task
 * @typedef {{ items: NodeTrouble[], complete: boolean }} NodeTroubles
 * @typedef {Run & { present_job: string | null, result: unknown, attempts: Run[], has_payload: boolean,
 *   payload: unknown, release: Release | null }} RunDetail
 *
 * @typedef {object} JobSummary
 * @property {string} name
 * @property {string} schedule
 * @property {Why[]} schedule_parts
 * @property {Note | null} pause_note
 * @property {Silence | null} silence
 * @property {boolean} in_maintenance
 * @property {Work} work
 * @property {string | null} next
 * @property {boolean} paused
 * @property {boolean} finished
 * @property {boolean} declared
 * @property {boolean} edited
 * @property {boolean} unattended
 * @property {boolean} retired
 * @property {string | null} stands_by_for
 * @property {number} running
 * @property {number} pending
 * @property {RunState[]} recent
 * @property {Run | null} last
 * @property {string | null} last_success
 * @property {Trouble[]} troubles
 */

/**
 * @typedef {JobSummary & { revision: string, keys: Keys, declared_keys: Keys | null, upcoming: string[], live: Run[],
 *   overrides: { key: string, has_effect: boolean }[], warnings?: Finding[],
 *   outcome: { new: boolean, changed: boolean, scheduled: boolean } | null }} Job
 * @typedef {{ name: string, role: Role, sign_in: boolean, is_user: boolean, allow_commands: boolean,
 *   version: string, store: string }} Session
 * @typedef {{ name: string, limit: number, scope: "node" | "cluster", running: Run[], pending: Run[] }} Lane
 * @typedef {Record<"jobs" | "running" | "pending" | "paused" | "unattended" | "nodes", number>} Counts
 * @typedef {{ counts: Counts, attention: JobSummary[], attention_more: boolean, node_troubles: NodeTrouble[],
 *   task_troubles: TaskTrouble[], next: Firing[], lanes: Lane[] }} Overview
 * @typedef {{ from: string, to: string, runs: Run[], upcoming: Firing[], runs_from: string, upcoming_until: string }} Timeline
 * @typedef {{ schedule: string, schedule_parts: Why[], upcoming: string[], warnings: Finding[] }} Preview
 * @typedef {{ name: string, session: string, labels: string[], handlers: string[], lanes: string[],
 *   worker: boolean, draining: boolean, drain: Note | null, held: boolean, overdue: boolean,
 *   expires: string }} ClusterNode
 * @typedef {{ name: string, holder: string | null, token: string | null, expires: string | null }} Lock
 * @typedef {{ id: string, time: string, user: string, action: string, subject: string, changes: Change[] }} AuditEntry
 * @typedef {{ name: string, role: Role, created: string }} User
 * @typedef {{ id: string, name: string, role: Role, created: string, created_by: string, owner: string,
 *   expires: string | null }} Token
 */

/**
 * @template T
 * @typedef {{ items: T[], next: string | null }} List
 */

/**
 * @typedef {object} Page
 * @property {() => string} title
 * @property {(signal: AbortSignal) => Promise<void>} load Fetches what `view` shows. It is called again and again.
 * @property {() => import("./dom.js").Child} view Called only once `load` has succeeded.
 * @property {() => number} [period] Milliseconds between loads, if not the usual.
 * @property {() => boolean} [isUnsaved] Whether leaving would lose something typed.
 * @property {boolean} [showsRuns] It needs to know which nodes are silent.
 */

export {};
