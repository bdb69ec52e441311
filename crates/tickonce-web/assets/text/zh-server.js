// Runs' reasons and troubles' causes in Chinese, by their codes.

/** @typedef {[RegExp, string | ((...groups: string[]) => string | undefined)][]} Rules */

/** @param {Rules} rules @param {string} text */
function byRules(rules, text) {
  for (const [pattern, words] of rules) {
    const match = pattern.exec(text);
    if (match) return typeof words === "string" ? text.replace(pattern, words) : words(...match.slice(1));
  }
  return undefined;
}

/** A template tag that gives nothing if a part is missing. @param {TemplateStringsArray} parts @param {(string | undefined)[]} values */
const whole = (parts, ...values) => (values.includes(undefined) ? undefined : String.raw(parts, ...values));

/** @typedef {{ code: string, [parameter: string]: any }} Why A reason or a cause, as the API gives it. */

/** The texts that have no code, since a handler, a lock or an edit has worded them. @type {Rules} */
const TEXTS = [
  [/^exit status (\d+)$/, "退出码 $1"],
  [/^killed by (.+)$/, "被 $1 终止"],
  [/^stopped before the command started$/, "命令启动前已被停止"],
  [/^stopped before the response was complete$/, "响应完成前已被停止"],
  [/^no complete response within (.+)$/, "$1 内未收到完整响应"],
  [/^(HTTP .+); redirects are not followed$/, "$1；不会跟随重定向"],
  [/^the request failed: (.*)$/s, "请求失败：$1"],
  [/^not started: (.*)$/s, "未能启动：$1"],
  [/^the payload does not fit: (.*)$/s, "载荷格式不符：$1"],
  [
    /^handler (".*") runs only what this node declares, and the job was changed at run time; reset that key or the job, or start the node without that restriction \(for `serve`, with --allow-commands\)$/,
    "处理器 $1 只运行本节点声明的内容，而任务在运行时被修改过；请还原该配置项或任务，或在启动节点时去掉此限制（`serve` 使用 --allow-commands）",
  ],
  [/^the store no longer had it$/, "存储中已没有该记录"],
  [/^no renewal was answered in time; the process may have been frozen$/, "续期均未及时得到响应；进程可能曾被冻结"],
  [
    /^the node stood still, as it does when job code blocks its thread$/,
    "节点曾停滞，任务代码阻塞其线程时会出现这种情况",
  ],
  [
    /^renewals were blocked or failed \((.*)\), as in an outage or while a dump locks the tables$/s,
    "续期受阻或失败（$1），存储故障或导出备份锁表时会出现这种情况",
  ],
  [
    /^its jobs file was not reloaded; its log and `tickonce check` say why$/,
    "它的任务文件未能重新加载；原因见其日志和 `tickonce check`",
  ],
  [/^the job now runs another kind of work$/, "任务的执行内容已换成另一种类型"],
  [/^the job no longer has a cron schedule$/, "任务已不再使用 cron 调度"],
  [/^the job no longer has (`.*`)$/, "任务已没有 $1"],
  [/^the declared (`.*`) is no longer a table$/, "声明中的 $1 已不再是表"],
];

/** @typedef {Record<string, string | ((why: Why) => string | undefined)>} ByCode */

/** @param {ByCode} table @param {Why} why */
export function byCode(table, why) {
  const words = table[why.code];
  return typeof words === "function" ? words(why) : words;
}

/** @param {Why} why @returns {string} */
const textOf = ({ text }) => byRules(TEXTS, text) ?? text;
/** @param {string} loss @returns {(why: Why) => string} */
const withCause = (loss) => (why) => (why.text ? `${loss}：${textOf(why)}` : loss);

/** @type {ByCode} */
const LOSSES = {
  job: ({ job }) => `任务 "${job}"`,
  latest_state: ({ job }) => `任务 "${job}" 的最新状态`,
  outcome: ({ job }) => `任务 "${job}" 某次运行的结果`,
  part: ({ job }) => `任务 "${job}" 的部分内容（其记录已损坏）`,
  node: "本节点自己的记录",
};

/** @type {ByCode} */
const REASONS = {
  error: textOf,
  panicked: ({ text }) => `发生 panic：${text}`,
  lock_failed: ({ text }) => `未能启动：${text}`,
  claim_failed: ({ text }) => `未能在本节点启动，其他节点可能也未启动：${text}`,
  timeout: "运行超时",
  deadline: "超过截止期限",
  deadline_before_start: "尚未开始就已超过截止期限",
  replaced: "被之后的触发取代",
  cancelled: "已被取消",
  shutdown: "所在节点已关闭",
  lease_lost: withCause("所在节点失去了租约"),
  lock_lost: withCause("锁已丢失"),
  lock_at_most: "锁已达到 at_most",
  stuck: ({ told }) => whole`${reasonInChinese(told)}，且仍未停止`,
  other_work: "任务已被替换为其他执行内容",
  moved: ({ job }) => `已转到任务 "${job}" 中继续`,
  overlap: "重叠：上一次运行尚未结束",
  overlap_elsewhere: "重叠：其他节点上的上一次运行尚未结束",
  replaced_before_start: "重叠：被之后的触发取代",
  too_many_runs: "重叠：未结束的运行数已达上限",
  committed: ({ text }) => `其工作此前已提交，随后：${text}`,
  no_handler: "没有在线节点带有该处理器；请启动或恢复带有它的节点，或丢弃这些单次任务",
  refused_row: ({ id, text }) => `tickonce_inbox 的第 ${id} 行被拒绝：${text}`,
  handed_over: "所在节点已将其移交",
  postponed: ({ until }) => (until ? `已自行推迟到 ${until}` : "已自行推迟"),
  gone_from_backlog: "轮到它时，它已不在历史记录中，或已损坏",
  misfire: "错过触发：没有节点及时接手",
  paused: "任务已暂停",
  maintenance: "触发时间处于维护期间",
  restored: "备份时尚未结束，其结果不在备份中",
  rescheduled: "改期后的时间已经过去",
  node_left: "指定的节点已离开",
  retry_not_needed: "之前的那次尝试其实已经成功",
  lane_full: ({ lane }) => `通道 "${lane}" 的队列已满`,
  lock_busy: ({ lock }) => `锁 "${lock}" 已被占用`,
  done_under_lock: ({ lock }) => `锁 "${lock}" 已被占用`,
  filtered: "任务的过滤条件拒绝了该载荷",
  taken_elsewhere: "已由其他节点执行",
  clock_ahead: ({ due }) => `已有节点执行过 ${due} 的触发；请检查各节点的时钟`,
  node_silent: "所在节点不再响应",
  no_trace: "所在节点上找不到这次运行",
  renamed: "任务改名时，其工作仍在别处进行",
  late_outcome: "结果到达时，它已被判定为失联",
  outcome_lost: "运行已结束，但存储丢失了其结果",
  done_before_loss: "在存储丢失写入之前已处理过",

  end_not_recorded: "时限已过，但所在节点仍未记录其结束",
  longer_than_usual: ({ seconds }) => `仍在运行，而近期的运行都未超过 ${seconds} 秒；请停止它，或为任务设置超时`,
  longer_than_an_hour: "已运行超过一小时；请停止它，或为任务设置超时",
  workers_taken: ({ node }) => `已到计划时间，但节点 "${node}" 的工作线程已全部占满`,
  not_started: "已到计划时间，但没有节点启动它；请查看节点日志",
  awaits_handover: ({ job }) => `正在等待接替任务 "${job}"，而该任务仍被声明或仍在运行`,
  no_node: "没有在线节点能运行它；请启动或恢复带有该任务的节点，或暂停、删除该任务",
  unlisted_work: "还有更早的工作未完成，已无法列出；请在历史中找到并重新运行，然后忽略该任务的全部异常",
  retired_with_runs: "它已停用，但仍有运行在等待；请重新声明它、取消这些运行，或删除它",
  parent_gone: ({ parent }) => `上游任务 "${parent}" 已被删除或停用；请恢复它，或修改、删除本任务`,
  invalid_edit: (why) => `对 \`${why.key}\` 的修改未生效，因为${textOf(why)}；请还原该配置项，或重新修改`,
  fired_early: ({ due, next }) => `存储的时钟曾经超前，${due} 的触发已提前发生，下次触发为 ${next}；在此之前请手动运行`,

  stalled: "主循环已停滞；请重启它，并检查是否有任务代码阻塞了线程",
  cannot_write: textOf,
  died: "未正常关闭便不再响应",
  not_reloaded: textOf,
  declared_differently: ({ job }) =>
    `另一节点对任务 "${job}" 的声明与本节点不同已达一小时，两者被视为同一任务；请完成部署，或为它们使用不同的名称或命名空间`,
  lost_writes: ({ missing }) =>
    whole`存储丢失了${byCode(LOSSES, missing)}；可能有运行被重复执行，最近添加的任务、触发、修改和暂停也可能已丢失；请核对后，以本节点的名称运行 tickonce nodes dismiss`,
};

/** Nothing for a code that this page does not know. @param {Why} why @returns {string | undefined} */
export const reasonInChinese = (why) => byCode(REASONS, why);
