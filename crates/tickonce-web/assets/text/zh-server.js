// The server's English, in Chinese. A text that is not understood whole is left as it is.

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

const REASONS = new Map([
  ["it ran past its timeout", "运行超时"],
  ["it ran past its deadline", "超过截止期限"],
  ["a later firing replaced it", "被之后的触发取代"],
  ["it was cancelled", "已被取消"],
  ["its node shut down", "所在节点已关闭"],
  ["its node lost the lease", "所在节点失去了租约"],
  ["its node stopped answering", "所在节点不再响应"],
  ["its node has no trace of it", "所在节点上找不到这次运行"],
  ["its lock was lost", "锁已丢失"],
  ["its lock reached at_most", "锁已达到 at_most"],
  ["its deadline passed before it could start", "尚未开始就已超过截止期限"],
  ["the node that it was for has left", "指定的节点已离开"],
  ["the job was paused", "任务已暂停"],
  ["the job's filter refused the payload", "任务的过滤条件拒绝了该载荷"],
  ["another node took it", "已由其他节点执行"],
  ["misfire: no node took it in time", "错过触发：没有节点及时接手"],
  ["overlap: an earlier run had not ended", "重叠：上一次运行尚未结束"],
  ["overlap: an earlier run had not ended on another node", "重叠：其他节点上的上一次运行尚未结束"],
  ["overlap: a later firing replaced it", "重叠：被之后的触发取代"],
  ["overlap: the job had as many live runs as it may", "重叠：未结束的运行数已达上限"],
  ["rescheduled: the job has already had a later firing", "已改期：任务已有更晚的触发"],
  ["stopped before the command started", "命令启动前已被停止"],
  ["stopped before the response was complete", "响应完成前已被停止"],
]);

/** @type {Rules} */
const REASON_FORMS = [
  [/^exit status (\d+)$/, "退出码 $1"],
  [/^killed by (.+)$/, "被 $1 终止"],
  [/^lock (".*") is busy$/, "锁 $1 已被占用"],
  [/^the queue of lane (".*") was full$/, "通道 $1 的队列已满"],
  [/^no complete response within (.+)$/, "$1 内未收到完整响应"],
  [/^(HTTP .+); redirects are not followed$/, "$1；不会跟随重定向"],
  [/^the request failed: (.*)$/s, "请求失败：$1"],
  [/^not started: (.*)$/s, "未能启动：$1"],
  [/^not started here, and perhaps on no other node: (.*)$/s, "未能在本节点启动，其他节点可能也未启动：$1"],
  [
    /^a node has already run the firing of (\S+); check the nodes' clocks$/,
    "已有节点执行过 $1 的触发；请检查各节点的时钟",
  ],
  [/^panicked: (.*)$/s, "发生 panic：$1"],
  [/^the payload does not fit: (.*)$/s, "载荷格式不符：$1"],
  [/^(.+), and it has not stopped$/, (cause) => `${reasonInChinese(cause)}，且仍未停止`],
];

/** @param {string} reason @returns {string} */
export const reasonInChinese = (reason) => REASONS.get(reason) ?? byRules(REASON_FORMS, reason) ?? reason;

const UNITS = new Map([
  ["day", "天"],
  ["hour", "小时"],
  ["minute", "分钟"],
  ["second", "秒"],
  ["millisecond", "毫秒"],
]);
const WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/** @param {(string | undefined)[]} parts @param {string} separator */
const joined = (parts, separator) => (parts.includes(undefined) ? undefined : parts.join(separator));

/** "1 hour 30 minutes". @param {string} text */
function span(text) {
  const part = (/** @type {string} */ words) =>
    byRules([[/^(\d+) ([a-z]+?)s?$/, (count, unit) => whole`${count} ${UNITS.get(unit)}`]], words);
  return joined(text.split(/ (?=\d)/).map(part), " ");
}

/** "a, b to c and d". @param {string} text @param {(item: string) => string | undefined} item */
const list = (text, item) =>
  joined(
    text.split(/, | and /).map((range) => joined(range.split(" to ").map(item), "至")),
    "、",
  );

/** @param {string} name */
const weekday = (name) => whole`周${"一二三四五六日"[WEEKDAYS.indexOf(name)]}`;

/** @type {Rules} */
const DATES = [
  [/^(?:the )?(\d+)(?:st|nd|rd|th)$/, "$1 日"],
  [/^the last day$/, "最后一天"],
  [/^the last weekday$/, "最后一个工作日"],
  [/^the last (\w+)$/, (name) => whole`最后一个${weekday(name)}`],
];

/** @type {Rules} */
const DAYS = [
  [
    /^(the .+) of the month$/,
    (dates) => whole`每月${list(dates, (date) => byRules(DATES, date))?.replace(/^\d/, " $&")}`,
  ],
  [/^(.+)$/, (days) => whole`每${list(days, weekday)}`],
];

/** @type {Rules} */
const TIMES = [
  [/^at (\d\d:[\d:, and]+)$/, (times) => list(times, (time) => time)],
  [
    /^at minutes? ([\d, andto]+) of every hour$/,
    (minutes) => whole`每小时的第 ${list(minutes, (minute) => minute)} 分`,
  ],
  [/^(every .+) from ([\d:]+) to ([\d:]+)$/, (rate, from, to) => whole`${from} 至 ${to} ${byRules(TIMES, rate)}`],
  [/^every ([a-z]+)$/, (unit) => whole`每${UNITS.get(unit)}`],
  [/^every (\d.*)$/, (period) => whole`每 ${span(period)}`],
];

/** @type {Rules} */
const CRON = [
  [/^(.+) every day$/, (times) => whole`每天 ${byRules(TIMES, times)}`],
  [/^(.+?) on (.+)$/, (times, days) => whole`${byRules(DAYS, days)} ${byRules(TIMES, times)}`],
  ...TIMES,
];

/** @type {Rules} */
const SCHEDULES = [
  [/^on demand$/, "手动触发"],
  [/^at each node's start$/, "每个节点启动时"],
  [/^on event (".*")$/, "收到事件 $1 时"],
  [/^after (.+)$/, "在 $1 成功后"],
  [/^(.+), starting after (.+)$/, (rest, wait) => whole`${byRules(SCHEDULES, rest)}，${span(wait)}后开始`],
  [/^once, straight away$/, "立即运行一次"],
  [/^once, at (.+)$/, "在 $1 运行一次"],
  [/^once, after (.+)$/, (wait) => whole`${span(wait)}后运行一次`],
  [/^(.+) after each run ends$/, (wait) => whole`每次运行结束 ${span(wait)}后`],
  [/^(.+) \((\S+)\)$/, (cron, zone) => whole`${byRules(CRON, cron)}（${zone}）`],
  ...TIMES,
];

/** @param {string} words */
export const scheduleInChinese = (words) =>
  joined(
    words.split("; ").map((part) => byRules(SCHEDULES, part)),
    "；",
  ) ?? words;
